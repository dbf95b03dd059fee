"""Learned traders and the forecaster. Only training and forecasting need torch."""
