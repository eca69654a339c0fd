# The thesis's sample size against error (its section 5.4).
sizes: [5, 20, 60, 200]
seeds: 3
