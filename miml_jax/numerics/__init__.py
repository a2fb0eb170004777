"""Arrays, solves, capacities and devices: what compiled code needs, whatever it learns."""
