# Each experiment alone.
name: none
