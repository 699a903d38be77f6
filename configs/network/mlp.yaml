name: mlp
_builtin_: mlp
hidden: [64, 64]
steps: 1000  # optimizer steps per network
batch_size: 64
learning_rate: 0.01  # the peak of the schedule
warm_up: 0.05  # the fraction of the steps over which the learning rate rises
scheduler: cosine  # linear, constant, or the import path of a function from the completed fraction to a multiplier
optimizer: adam  # adamw, radam, rmsprop, sgd or momentum
weight_decay: 0.0
loss: squared  # of the outcome networks; cross_entropy for a binary outcome, or the import path of a function
averaging: true  # predict with a moving average of the weights, which removes most of the gradient noise
early_stopping: true  # keep each network's weights with the lowest validation loss on observed outcomes
validation: 0.2  # the fraction of each arm held out for early stopping, up to 1,024 rows
