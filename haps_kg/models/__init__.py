"""Features, models, calibration, backtests and the model registry."""
