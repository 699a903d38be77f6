# Networks fit the learner's roles. To use a scikit-learn regressor under learner=s, t, x, r or dr, set
# regressor._target_ to its import path, and add its parameters as +regressor.NAME=VALUE.
_target_: null
