"""Treatment policies: arrays of rewards and costs in, an action per row out. Action 0 is the control."""
