"""`size`: the cheapest design that passes, of a grid or of a whole fleet."""
