"""Pages and figures. A study's are drawn from its result files alone."""
