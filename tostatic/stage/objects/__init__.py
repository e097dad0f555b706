"""Real Python objects: the rules for their attributes, the adapters that answer for them
(`PlainObject` is the base of all), the classes that a function defines, and guards for code that
looks at them or runs unconverted. Of `stage` it may import only `core`.
"""
