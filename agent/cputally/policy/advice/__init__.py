"""What happened to a job, and what to ask for next time. Every route's answer is made here.

It avoids pydantic, for `cputally finish`. `answer.answer` is the way in.
"""
