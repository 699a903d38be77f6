"""The model file: its archive, its typed nodes and the migrations between formats."""
