"""From the objects that users hold to a `Panel`, and from results back to their forms."""
