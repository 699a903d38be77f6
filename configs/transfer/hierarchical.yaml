# A model that all experiments share, and shrunken departures from it for each.
name: hierarchical
