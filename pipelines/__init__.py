"""The two published studies, each one call on a manifest. Copy either as the start of your own."""
