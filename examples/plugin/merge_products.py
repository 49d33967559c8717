from iree_fusion_ext.authoring import Weights, pattern, prefer


@pattern("merge-products", by_default=True)
def merge_products(x, a: Weights, b: Weights):
    yield (x @ a) @ b
    prefer((a @ b).size <= a.size + b.size, "larger", f"{a.shape} and {b.shape} would become {(a @ b).shape}")
    yield x @ (a @ b)
