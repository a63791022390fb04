"""From the areas in the tubes to each event's position and charge."""
