from helpers.forecast_data import cache as cache
