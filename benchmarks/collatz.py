"""A CPU-bound, pure-Python UDF. Its module imports nothing."""


def collatz(number: int) -> int:
    steps = 0
    while number > 1:
        number = number * 3 + 1 if number % 2 else number // 2
        steps += 1
    return steps
