"""A result, its model and its data -> plots, and one page of HTML.

Only `plots` needs matplotlib. All markup is built as trees of elements, so a user's text can never become markup.
"""
