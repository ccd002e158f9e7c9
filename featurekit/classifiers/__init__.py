"""The default model and the paper's five classifiers. A fitted one is plain arrays, and predicts with numpy alone."""
