"""The web pages. They ask the same reports as the commands, through the same filter.

Every page is directly under the root, and every link is relative, so any path prefix works.
"""
