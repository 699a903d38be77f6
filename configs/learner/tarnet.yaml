# One outcome head per arm, on a representation that the selected network computes.
name: tarnet
_builtin_: tarnet
width: 16  # of the representation and of the heads' hidden layers
head_layers: 1  # hidden layers per head
normalize: true  # give each row's representation a fixed norm
head_penalty: 1.5  # on the heads' squared weights, divided by the experiment's row count
representation_penalty: 1.5  # the same for the representation; 0 in the paper
