# One meta-learned initialization per role.
name: sf_reptile
_builtin_: sf_reptile
meta_steps: 600
inner_steps: 16
inner_rate: 0.2  # times network.learning_rate
meta_batch: 2  # tasks per meta-step; 1 is the paper's serial form
outer_rates: [0.7, 1.4]  # outer step sizes of the first layer and the head, with a geometric series between them
form: adapt
adapt: slow  # all: every layer adapts at one rate, as in the paper. slow: those below the head at slow_rate times it
adapt_rate: 0.1  # times network.learning_rate
slow_rate: 0.3
# Two further departures from the paper. null enables each if adapt=slow.
couple_arms: null  # the two arms' outcome networks share a trunk and each other's residuals
meta_averaging: null  # the initialization is a moving average of the meta-weights
