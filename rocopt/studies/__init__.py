"""Many datasets: simulating, scoring, saving and sweeping them."""
