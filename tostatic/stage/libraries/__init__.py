"""What the calls and the objects of each library mean: rows of the registry, and adapters. Its
folders import only earlier ones, in the order jax, stdlib, numpy, scipy, flax, numba, tqdm. It may
import the other folders of `stage`, but not `survey` or `driver`.
"""
