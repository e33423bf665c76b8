"""What the fleet page costs, how well it tells drift, and its picture."""
