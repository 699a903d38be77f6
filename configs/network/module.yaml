# Any torch.nn.Module. mlp.yaml describes the training settings.
name: module
_builtin_: module
factory: null  # required: the import path of make_network(input_shape, output_count)
factory_arguments: null  # its further keyword arguments, such as {width: 128}
steps: 1000
batch_size: 64
learning_rate: 0.01
warm_up: 0.05
scheduler: cosine
optimizer: adam
weight_decay: 0.0
loss: squared
averaging: true
early_stopping: true
validation: 0.2
