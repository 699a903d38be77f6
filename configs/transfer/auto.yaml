# Transferred and target-only fits, weighted by their loss on held-out rows.
name: auto
