"""Images and masks in patient space, and the crops made of them. Knows nothing of labels or networks."""
