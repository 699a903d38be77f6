# @package _global_
# Every learner on IHDP-100. When offline, add dgp.surface=b; for a shorter run, dgp.realisations=10.
defaults:
  - override /dgp: ihdp

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      learner: zero,constant,t_lm,s_rf,t_rf,bart,bcf,gp,bayes_net,s,t,x,r,y,dr,auto
