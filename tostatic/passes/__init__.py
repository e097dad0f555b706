"""Rewrites of a Program that keep its meaning and suit any back end, and the analyses they use.

What helps only one back end belongs in that back end's folder. This one may import `ir/` and
`base/`, and never `stage/` or `runtime/`.
"""
