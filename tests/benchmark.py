"""Prints the speed figures of docs/results.md, each a ratio within this run: `make bench`."""

import timeit

import torch

import workbench as wb

N = 2**20


def seconds(function, *inputs):
    return min(timeit.repeat(lambda: function(*inputs), number=1, repeat=15))


def against_upstream(name, function, *inputs):
    ratios = []
    for runner in ("jit", "iree"):
        ours, upstream = (
            wb.emit(function, *inputs, decompose=choice).compile(runner) for choice in (True, False)
        )
        ratios.append(f"{seconds(ours, *inputs) / seconds(upstream, *inputs):.2f} on {runner}")
    print(f"{name}, ours ÷ upstream: {', '.join(ratios)}")


def kthvalue(runner):
    def function(x, ruler):  # the ruler is empty; its first size is k
        return torch.kthvalue(x, ruler.shape[0])

    def ruler(k):
        return torch.empty(k, 0)

    run = wb.emit(function, torch.ones(4), ruler(2), dynamic=True).compile(runner)
    x = torch.randn(N)
    median = seconds(run, x, ruler(N // 2))
    eager = seconds(function, x, ruler(N // 2))
    print(f"kthvalue on {runner}, median of 2^20 ÷ eager: {median / eager:.2f}")
    for name, row, k in [
        ("k = 1", x, 1),
        ("k = n", x, N),
        ("sorted", x.sort().values, N // 2),
        ("constant", torch.ones(N), N // 2),
        ("many ties", x.round(), N // 2),
        ("n = 2^22", torch.randn(4 * N), 2 * N),
    ]:
        print(f"  {name} ÷ that median: {seconds(run, row, ruler(k)) / median:.2f}")


if __name__ == "__main__":
    torch.manual_seed(0)
    for share in (0.5, 0.01):
        against_upstream(
            f"nonzero, {share:.0%} of 2^20", torch.nonzero, (torch.rand(N) < share).float()
        )
    i, j = torch.randint(0, 1024, (2, N))
    against_upstream("two indices of 2^20", lambda x, i, j: x[i, j], torch.randn(1024, 1024), i, j)
    against_upstream("1,024 rows of 768", lambda x, i: x[i], torch.randn(4096, 768), i[:1024])
    kthvalue("jit")
    kthvalue("iree")
