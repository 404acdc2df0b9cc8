"""Bills: usage at the site's rates, closed periods, and the adjustments to them."""
