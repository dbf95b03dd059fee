"""Statistics of a price series: feedback, stress and risk."""
