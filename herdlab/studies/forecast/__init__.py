"""Whether geometry helps to forecast returns in a cascade."""
