"""The division of a problem's members into shards, each of which one thread trains."""

import math

from catebench.nn.backend import supports_fused
from catebench.nn.problem import TrainingProblem

# All count the multiplications of one step's forward pass.
_MIN_MULTIPLICATIONS_FOR_SHARDING = 3e6
_MIN_MULTIPLICATIONS_FOR_AUTOGRAD_SHARDING = 1.4e7  # each of its shards spends about a millisecond per step in Python
_MAX_MULTIPLICATIONS_PER_SHARD = 1.4e7


def get_shard_count(problem: TrainingProblem, member_count: int, max_shard_count: int) -> int:
    """Choose how many shards train `member_count` networks of `problem`, up to `max_shard_count`.

    Each shard should fit one core's cache, and a count above 1 is even, to balance threads. The result must not
    depend on the thread count, because sharding affects rounding.
    """
    context = problem.context
    multiplication_count = member_count * context.network.batch_size * context.architecture.multiplication_count
    is_fused = supports_fused(problem)
    min_count = _MIN_MULTIPLICATIONS_FOR_SHARDING if is_fused else _MIN_MULTIPLICATIONS_FOR_AUTOGRAD_SHARDING
    if context.data.device.type != "cpu" or multiplication_count < min_count:
        return 1
    pair_count = math.ceil(multiplication_count / (2 * _MAX_MULTIPLICATIONS_PER_SHARD))
    return min(max_shard_count, 2 * pair_count)
