"""The decorator and the other public names."""
