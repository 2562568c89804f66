"""Compare rankers on the holdout, and decide whether the winner is promoted."""
