"""The table of expressions that must mean the same in pydl and in PyTorch. harness.py explains the notation."""

from tests.ops.harness import ALL, BITS, FLOATS, INTEGERS, NUMBERS, case

SIGNED = (*FLOATS, "int64", "int32")


def each(expressions, *inputs, **options):
    """A case for each of the expressions, which are separated by semicolons."""
    return [case(text.strip(), *inputs, **options) for text in expressions.split(";") if text.strip()]


def named(names, templates, *inputs, **options):
    """`each`, for every name in the place of `@f`."""
    return [row for name in names.split() for row in each(templates.replace("@f", name), *inputs, **options)]


UNARY_DOMAINS = {
    "": "exp expm1 sin cos atan sinh cosh tanh erf sigmoid exp2 deg2rad rad2deg",
    "positive": "sqrt rsqrt log log1p log2 log10",
    "nonzero": "reciprocal",
    "unit": "asin acos tan",
}
UNARY = [
    *(
        row
        for domain, names in UNARY_DOMAINS.items()
        for row in (
            *named(names, "m.@f(a)", f"*:{domain}", dtypes=NUMBERS, large=True),
            *named(names, "a.@f_()", f"*:{domain}"),
            *named(names, "a.@f()", "*:special", order=0),
        )
    ),
    *named("abs neg sign floor ceil round trunc relu square", "m.@f(a); a.@f_()", "*", dtypes=NUMBERS, large=True),
    *named("abs neg sign floor ceil round trunc relu square", "a.@f()", "*:special", order=0),
    *named("abs relu sign", "a.@f()", "*:ties"),
    *each("-a; +a; abs(a); m.absolute(a); a.negative(); m.fix(a); a.sgn()", "*", dtypes=SIGNED),
    *each("m.arcsin(a); a.arccos(); a.arctan_(); a.atanh(); a.frac(); (a * 4).frac_(); a.round(decimals=1)", "*:unit"),
    *each("a.asinh(); m.acosh(a.abs() + 1); a.copysign(-1); a.signbit()", "*:nonzero"),
    *each("a.asinh(); a.acosh(); a.atanh(); a.heaviside(a * 0 + 2); a.nan_to_num().signbit()", "*:special", order=0),
    *each("a.logit(); m.logit(a, 0.2)", "*:fraction"),
    *each("~a; m.bitwise_not(a); a.bitwise_not_()", "*", dtypes=BITS),
    *named("isnan isinf isfinite isposinf isneginf logical_not", "m.@f(a)", "*:special", order=0),
    *named("isnan isinf isfinite logical_not", "a.@f()", "*", dtypes=BITS),
    *each("a.nan_to_num(); a.nan_to_num_(1, 2, -3); a.clamp(-1, 1); a.clamp(min=nan)", "*:special", order=0),
    *each("a.clamp(1, 2); m.clamp(a, min=1); a.clamp_(max=1); a.clamp(2, 1); a.clip(0, 1)", "*", dtypes=NUMBERS),
    *each("a.clamp(-0.5, 1.5); a.clamp_min(0.5); a.clamp_max(1); a.clamp_min_(0); a.clamp_max_(0)", "*", dtypes=SIGNED),
    *each("a.clamp(-1, 1)", "*:ties"),
    *(case(f"a.to(m.{dtype})", "*:positive", dtypes=ALL, large=True) for dtype in ALL),
    *named("float double long int byte bool contiguous clone detach", "a.@f()", "*:positive", dtypes=ALL),
    # Cloned, because these share memory only with an input on the CPU.
    *each("a.cpu().clone(); a.type(m.FloatTensor).clone()", "*:positive", dtypes=ALL),
    *each("a.bool(); a.float()", "*:special", order=0),
    *each("a.type(m.int64); a.type_as(m.ones(1, device=device)); a.to(a, copy=True)", "*"),
]

BINARY = [
    *each("a + b; a * b; m.add(a, b); b.mul(a); a.add_(b); a.mul_(b)", "*", "~", dtypes=ALL, large=True),
    *each(
        "a - b; b - a; a.sub_(b); a.add(b, alpha=3); m.sub(a, b, alpha=2); a.sub_(b, alpha=2)", "*", "~", dtypes=NUMBERS
    ),
    *each("a.add_(b, alpha=-0.3); a.multiply(b); m.subtract(a, b); a.add_(a); a * a", "*", "~"),
    *each("a / b; a // b; a % b; m.fmod(a, b); m.true_divide(a, b)", "*", "~:nonzero", dtypes=NUMBERS, order=0),
    *each("a.div(b, rounding_mode='floor'); a.div_(b, rounding_mode='trunc')", "*", "~:nonzero", dtypes=NUMBERS),
    *each("a.floor_divide_(b); a.remainder_(b); a.fmod_(b)", "*", "~:nonzero", dtypes=NUMBERS, order=0),
    *each("a / b; a.div_(b); a % b; a.fmod(b); m.atan2(a, b); a.atan2_(b); m.hypot(a, b)", "*", "~:nonzero"),
    *each("a ** b; a.pow_(b); m.xlogy(b, a); m.xlogy(b, 2)", "*:positive", "~:unit"),
    *each("a ** b", "*:ties", "~:positive", dtypes=INTEGERS),
    *each("a.abs() ** b.abs()", "*:ties", "~:ties", order=1),
    *(case(f"a ** {power}", "*:positive") for power in (0, 1, 2, 3, 0.5, -0.5, -1, -2, 1.7)),
    *each("a ** 0; a ** 2; a.pow(3); a.pow_(2); a ** 5", "*:ties", dtypes=NUMBERS),
    *each("2 ** a; 0.5 ** a; m.pow(3, a); 2 / a; 7 % a; a ** 0.5", "*:positive", dtypes=NUMBERS, order=0),
    *each("2 ** a; 2 / a; 2.5 - a; a / 3; a % 1.5", "*:nonzero"),
    *each("a + 2; 3 * a; 2 - a; a - 1.5; a * 0.5; a / 2; a // 2; a % 3; a + True", "*", dtypes=NUMBERS, order=0),
    *named("maximum minimum max min fmax fmin", "m.@f(a, b)", "*:ties", "~:ties", dtypes=ALL),
    *named("add sub mul div pow maximum minimum fmax fmin", "m.@f(a, b)", "*:special", "~:special", order=0),
    *named("fmod remainder floor_divide atan2 logaddexp xlogy", "m.@f(a, b)", "*:special", "~:special", order=0),
    *each("m.logaddexp(a, b); a.lerp(b, 0.3); a.lerp_(b, 0.8); a.clamp(min=b); a.clamp(b, b + 1)", "*", "~"),
    *each("a.lerp(b, c); a.addcmul(b, c, value=2); a.addcmul_(b, c)", "*", "~", "~:fraction"),
    *each("m.addcdiv(a, b, c); a.addcdiv_(b, c, value=-0.1)", "*", "~", "~:nonzero"),
    *each("a == b; a != b; a < b; a <= b; a > b; a >= b", "*:ties", "~:ties", dtypes=ALL, large=True),
    *named("eq ne lt le gt ge", "m.@f(a, b); a.@f(0.5)", "*:special", "~:special", order=0),
    *named("eq ne lt le gt ge", "a.@f(1); a.@f(0.5); a.@f_(b)", "*:ties", "~:ties", dtypes=NUMBERS, order=0),
    *named("greater greater_equal less less_equal not_equal", "a.@f(b)", "*:ties", "~:ties"),
    *named("bitwise_and bitwise_or bitwise_xor", "m.@f(a, b); a.@f_(b)", "*", "~", dtypes=BITS),
    *each("a & b; a | b; a ^ b; a & True", "*", "~", dtypes=BITS),
    *each("a << b; a >> b; 1 << b; a >> 1; 5 & a", "*", "~:positive", dtypes=INTEGERS),
    *named("logical_and logical_or logical_xor", "m.@f(a, b); a.@f_(b)", "*:ties", "~:ties", dtypes=ALL, order=0),
    *each(
        "a.isclose(b); m.isclose(a, b, 0.6, 0.1, True); a.allclose(b); a.equal(b)", "*:special", "~:special", order=0
    ),
    *each("m.equal(a, a.clone()); m.allclose(a, a + 0); 1 in a", "*:ties", dtypes=NUMBERS),
    *each("m.where(c, a, b); m.where(c, a, 2); m.where(c, 1.5, b); a.where(c, b)", "*", "~", "~:mask", dtypes=ALL),
    *each("m.where(a, 1, 0); m.where(a, 1.0, -inf)", "*:mask"),
    *each("a.masked_fill(b, 1); a.masked_fill_(b, 1); a.masked_fill(b, c)", "*", "~:mask", "", dtypes=ALL),
    *each("a.copy_(b); a.copy_(b.double() if device == 'cpu' else b); a.fill_(1); a.zero_()", "*", "~", dtypes=ALL),
    *each("a.fill_(b)", "*", ""),
]

REDUCING = "a.@f(); m.@f(a, d); a.@f(dim=d, keepdim=True)"
REDUCTIONS = [
    *named("sum", REDUCING, "*", dtypes=ALL, large=True),
    *named("mean", REDUCING, "*", large=True),
    *named("prod", REDUCING, "*:near1", dtypes=ALL),
    *each("a.prod(d); a.cumprod(d)", "34:ties"),
    *named("amax amin max min", REDUCING, "*:ties", dtypes=ALL),
    *named("amax max min", REDUCING, "*", large=True),
    *named("argmax argmin", REDUCING, "*:ties", dtypes=NUMBERS, large=True),
    *named("sum amax amin max min argmax argmin nansum nanmean", "a.@f(); a.@f(d)", "*:special", order=0),
    *named("any all", REDUCING, "*:ties", dtypes=ALL, large=True),
    *named("var std", "a.@f(); a.@f(d); m.@f(a, dim=d, unbiased=False, keepdim=True); a.@f(d, correction=0)", "5645"),
    *each(
        "a.var(); a.var(d); a.std(d, False); a.var(False); m.var_mean(a, d); m.std_mean(a)", "*", order=0, large=True
    ),
    *named("sum mean amax amin var std logsumexp", "a.@f((0, 2)); a.@f([-1, 1], keepdim=True); a.@f((2, 3))", "i3j2"),
    *each("a.sum(dtype=m.float32); a.detach().sum(d, dtype=m.int64); a.mean(d, dtype=m.float32)", "*:ties", dtypes=ALL),
    *each("a.sum(axis=d); a.mean(axis=d, keepdims=True); a.argmax(axis=d); m.cat([a, a], axis=d)", "+"),
    *each("a.logsumexp(d); m.logsumexp(a * 50, d, True); a.logcumsumexp(d)", "+"),
    *each("a.logsumexp(d); a.softmax(d); a.log_softmax(d); a.cumsum(d)", "*:special", order=0),
    *each("a.softmax(d); m.log_softmax(a, dim=d); a.softmax(d, dtype=m.float32)", "*", large=True),
    *each("a.cumsum(d); m.cumsum(a, dim=d, dtype=m.float32)", "*:ties", dtypes=ALL, large=True),
    *each("a.cumprod(d); a.cumsum_(d)", "*:near1", dtypes=NUMBERS),
    *each("a.count_nonzero(); m.count_nonzero(a, d); a.nansum(d, True)", "*:ties", dtypes=NUMBERS),
    *each("a.aminmax(); m.aminmax(a, dim=d, keepdim=True)", "*", dtypes=NUMBERS, order=0),
    *each("a.cummax(d); m.cummin(a, d); a.median()", "*:ties", dtypes=NUMBERS),
    *each(
        "a.cummax(d); a.median(); a.clone().median(d).values; a.quantile(0.5, d, interpolation='lower')",
        "*:special",
        order=0,
    ),
    *each("a.diff(); m.diff(a, 2, d); a.diff(dim=d, prepend=a, append=a)", "+:ties", dtypes=ALL),
    *(case(f"a.norm({args})", "*:nonzero") for args in ("", "1", "3", "0.5", "inf", "-inf", "2, d", "p=1.5, dim=d")),
    *each("a.norm(dim=d, keepdim=True); a.norm(); a.norm(3, d); a.norm(0).detach(); a.norm(inf, d)", "*:ties", order=1),
    *each("m.linalg.norm(a); m.linalg.vector_norm(a, 1, d); m.linalg.norm(a, dim=d); m.dist(a, b)", "+", "~"),
    *each("a.renorm(2, 0, 3); m.renorm(a, 1, -1, 3); a.cov(); m.cov(a[0], correction=0)", "i5", empty=False),
    *each("a.corrcoef()", "35:distinct", order=0),
    *each("m.linalg.norm(a, 1); m.linalg.norm(a, -inf); m.linalg.matrix_norm(a, keepdim=True)", "ij", empty=False),
]

SORTING = [
    *each(
        "a.sort(dim=d, stable=True); m.sort(a, dim=d, descending=True, stable=True)", "*:ties", dtypes=ALL, large=True
    ),
    *each("a.sort(dim=d, stable=True); a.argsort(dim=d, descending=True, stable=True)", "*:special", order=0),
    *each("a.sort(); a.argsort(d); a.median(d); m.median(a, d, True); a.kthvalue(1, d)", "*:distinct", dtypes=SIGNED),
    *each(
        "a.topk(1); a.topk((j + 1) // 2); m.topk(a, i, 0, False); a.topk(0); a.kthvalue(j)",
        "ij:distinct",
        dtypes=SIGNED,
    ),
    *each("a.topk(2, d)", "3452:distinct"),
    *each("a.mode(d).values; a.unique(); a.unique(True, True, True)", "+:ties", dtypes=NUMBERS, order=0),
    *each("m.unique_consecutive(a, return_inverse=True, return_counts=True)", "+:ties", dtypes=ALL, order=0),
    *each("a.unique(dim=d, return_inverse=True, return_counts=True); a.unique_consecutive(dim=d)", "i2:ties", order=0),
    *each("a.quantile(0.3); m.quantile(a, a.new_tensor([0, 0.25, 1]), d, True)", "*:distinct"),
    *named("lower higher nearest midpoint", "a.quantile(0.25, d, interpolation='@f')", "*:distinct"),
    *each("m.searchsorted(a.sort().values, b); m.searchsorted(a.sort().values, b, right=True)", "ij:ties", "ik:ties"),
    *each(
        "m.bucketize(a, b.sort().values); m.isin(a, b); m.isin(a, 1, invert=True)", "*:ties", "i:ties", dtypes=SIGNED
    ),
    *each("a.bincount(); m.bincount(a, minlength=7)", "i:positive", dtypes=INTEGERS),
    *each("a.bincount(b)", "i:<i", "i", order=0, empty=False),
    *each("a.histc(4); m.histc(a, 7, -1, 2)", "*", order=0),
]

PRODUCTS = [
    *(
        case("a @ b", *shapes.split(), dtypes=(*FLOATS, "int64"))
        for shapes in (
            *("ij jk", "j j", "ij j", "j jk", "nij njk", "nij jk", "ij njk", "j njk", "nij j"),
            *("1ij njk", "n1ij pjk", "npij npjk", "npij jk"),
        )
    ),
    *each("a.mm(b); m.matmul(a, b); m.addmm(c, a, b); (a @ b).addmm_(a, b, beta=0.5, alpha=2)", "ij", "jk", "k"),
    *each("m.addmm(c * nan, a, b, beta=0)", "ij", "jk", "k", order=0),
    *each("a.bmm(b); m.baddbmm(c, a, b, beta=2, alpha=-1)", "nij", "njk", "ik"),
    *each("a.dot(b); m.inner(a, b); m.linalg.vecdot(a, b)", "i", "i"),
    *each(
        "m.outer(a, b); m.addr(c, a, b); m.addmv(a, c, b); c.mv(b); m.kron(a, c.contiguous()); c.trace()",
        "i",
        "j",
        "ij",
    ),
    *each("m.tensordot(a, b); m.tensordot(a, b, ([2, 1], [1, 0])); m.tensordot(a, b, 0)", "ijk", "jk2"),
    *each("m.cosine_similarity(a, b); m.pairwise_distance(a, b)", "i5", "i5", order=1),
    *each("m.cross(a, b, 1); m.linalg.cross(a, b)", "i3", "i3"),
    *each("m.cdist(a, b); m.cdist(a, b, 1); m.cdist(a, b, 3); m.cdist(a, b, inf)", "ni4", "j4", order=1),
    *(
        case(f"m.einsum('{equation}', {', '.join('abc'[: len(shapes.split())])})", *shapes.split())
        for equation, shapes in {
            "ij,jk->ik": "ij jk",
            "ij,kj": "ij kj",
            "ji": "ji",
            "ii": "ii",
            "ii->i": "ii",
            "iji->j": "iji",
            "ij->": "ij",
            "i,j->ji": "i j",
            "i,i": "i i",
            "ij,ij->ij": "ij 1j",
            "ij, jk -> ki": "i1 jk",
            "nij,njk->nik": "nij njk",
            "nhqd,nhkd->nhqk": "nhq3 nhk3",
            "...ij,...jk->...ik": "n1ij pjk",
            "i...j,j->...": "inpj j",
            "...i,i": "npi i",
            "ni,kij,nj->nk": "ni kij nj",
            "i,i,i->": "i i i",
            "aB,Bc": "ij jk",
        }.items()
    ),
]

SHAPES = [
    *each(
        """a.reshape(-1); a.flatten(); a.ravel(); a.squeeze(); a.squeeze(d); a.unsqueeze(d); m.unsqueeze(a, -1);
        a.transpose(0, d); m.swapaxes(a, d, -1); a.permute(list(range(a.ndim))[::-1]); a.movedim(d, 0);
        a.expand(2, *a.shape); a.broadcast_to((1, *a.shape)); a.view_as(a); a.view(a.shape); a.flatten(d);
        a.reshape_as(a.flatten()); a.flip(d); a.repeat(*[2] * (a.ndim + 1)); a.tile((2,)); a.roll(3);
        a.repeat_interleave(2); m.stack([a, a * a], d); m.atleast_1d(a); m.atleast_2d(a, a); m.atleast_3d(a);
        m.hstack([a, a]); m.vstack([a, a]); m.dstack([a, a]); m.column_stack([a, a]); a.data""",
        "*",
        dtypes=("float32", "float64", "uint8"),
    ),
    *each(
        """a.split(2, d); m.chunk(a, 3, d); a.unbind(d); a.tensor_split(3, d); m.tensor_split(a, [1, 3], d);
        a.roll(-1, d); a.repeat_interleave(3, d); a.narrow(d, 0, a.size(d) // 2); list(a); a.diag_embed()""",
        "+",
        dtypes=("float32", "float64", "int32"),
    ),
    *each("m.cat([a, a], d); a.transpose(0, d).contiguous(); a.flip(d)", "+", dtypes=ALL, large=True),
    *each("a.select(d, -1); a.narrow(d, -1, 1); a.unfold(d, 1, 2); reversed(a)", "+", empty=False),
    *each(
        """a.t(); a.T; a.mT; a.diagonal(); a.diagonal(1); m.diagonal(a, -2, 1, 0); a.diag(1); a.tril(); m.triu(a, 1);
        a.tril_(-1); a.triu_(); a.fliplr(); a.flipud(); a.rot90(); a.rot90(2); m.rot90(a, -1); a.roll((1, 2), (0, 1));
        a.split([0, j], 1); a.reshape(j, i); a.unflatten(1, (1, j)); a.repeat(2, 1); a.fill_diagonal_(3)""",
        "ij",
        dtypes=("float32", "float64", "int64"),
    ),
    *each(
        """a.flatten(1); a.flatten(1, 2); a.reshape(n, -1); a.unfold(2, 3, 1); a.unfold(3, 2, 2); a.diagonal(0, 1, 3);
        a.unflatten(-1, (2, -1)); a.movedim((0, 1), (-1, 0)); a.flip([1, 3]); a.squeeze((0, 1)); a.tril(); a.mT;
        a.contiguous(memory_format=m.channels_last); a.to(memory_format=m.channels_last); m.cat([a, a * 2], 1);
        a.clone(memory_format=m.contiguous_format); a.contiguous().view(n, -1); a.permute(0, 2, 3, 1)""",
        "n354",
        empty=False,
    ),
    *each("a.hsplit(2); m.vsplit(a, [1]); a[0].hsplit([1, 3])", "34"),
    *each("a.unsqueeze_(0); a.squeeze_(); a.t_(); a.transpose_(0, 1)", "ij"),
    *each("a.contiguous().as_strided((2, 3), (1, 2)); a.clone().as_strided((3, 3), (1, 1), 2)", "9"),
    *each(
        "a.expand(i, j); a.expand(-1, 3); a.expand_as(b); m.broadcast_tensors(a, b); m.concat((a, b), 1)", "i1", "ij"
    ),
    *each("m.cat([a, b.long()]); m.cat([a, a.new_zeros(0), b]); m.stack([a, a.float()])", "ij", "kj"),
    *each(
        "m.meshgrid(a, b, indexing='ij'); m.meshgrid([a, b], indexing='xy'); m.cartesian_prod(a, b); a.diag(-1)",
        "i",
        "j",
    ),
    *each("a.repeat_interleave(b, 0); m.repeat_interleave(b)", "ij", "i:<j"),
]

INDEXING = [
    *each("a.gather(1, b); a.take_along_dim(b, 1); a.take_along_dim(b[:1], 1); a.take(b)", "ij", "ik:<j", dtypes=ALL),
    *each("m.gather(a, 0, b)", "ijk", "njk:<i"),
    *each("a.gather(1, b)", "2k43", "2n22:<k"),
    *each("a.index_select(1, b); a[:, b]; a.index_fill(1, b, 1)", "2j32", "k:<j", dtypes=ALL),
    *each("m.index_select(a, 0, b); a[b]; a[b.int()]; a[b - i]", "ij", "k:<i", dtypes=ALL),
    *each("a.index_fill_(0, b, 1)", "ij", "k:<i", dtypes=ALL, empty=False),
    *each("a.scatter_add(1, b, c); a.scatter_add_(1, b, c)", "ij", "ik:<j", "ik", dtypes=NUMBERS),
    *each("a.scatter(1, b, 1); a.scatter_(1, b, 0)", "ij", "ik:<j", dtypes=ALL),
    *each("a.scatter(1, b.argsort(1), c); a.scatter_(0, b.argsort(0)[:1], c[:1])", "ij", "ij:distinct", "ij"),
    *each("a.index_add(0, b, c); a.index_add_(0, b, c, alpha=2)", "ij", "k:<i", "kj", dtypes=NUMBERS),
    *each("a.index_put((b,), c, True); a.index_put_((b,), c[:1], accumulate=True)", "ij", "k:<i", "kj", dtypes=NUMBERS),
    *each("a.index_copy(0, b.argsort(), c); a.index_copy_(0, b.argsort(), c)", "ij", "i:distinct", "ij"),
    *each("a.index_put((b.argsort(),), c)", "ij", "i:distinct", "j"),
    *each("a.masked_select(b); a.masked_scatter(b, a + a); a.masked_scatter_(b, a * 2)", "*", "~:mask", dtypes=NUMBERS),
    *each("a[b]", "*", "*:mask", dtypes=ALL, large=True),
    *each("a.nonzero(); m.argwhere(a); a.nonzero(as_tuple=True); m.where(a > 0)", "+:ties", dtypes=ALL),
    *each("a[0]; a[-1, ..., None]; a[..., 1::2]; a[None]; a[[0, 0, -1]]; a[...]; a[True]", "+", empty=False),
]

CREATION = [
    *each(
        """m.zeros_like(a); m.ones_like(a, dtype=m.int32); m.full_like(a, 1); m.empty_like(a).shape; a.new_zeros(2, 3);
        a.new_ones((2,)); a.new_full((1, 2), 1); a.new_tensor([1, 0]); a.new_empty(size=(2, 0)); a.new([1, 0]);
        a.new(2, 3).shape; m.as_tensor(a); m.tensor(a); a.tolist(); a.numel(); m.numel(a); a.size(); a.dim();
        a.element_size(); a.is_floating_point(); a.nbytes; a.is_contiguous()""",
        "*",
        dtypes=("float32", "int64", "bool"),
    ),
    *each("a.stride(); a.storage_offset(); a.is_contiguous(memory_format=m.channels_last)", "2345"),
    *each("a.item(); float(a); int(a); bool(a)", "1", dtypes=ALL, order=0),
    *(
        case(f"m.{call[:-1]}, device=device)", dtypes=("float32",))
        for call in (
            *("zeros(2, 3)", "ones((2, 0))", "ones(())", "zeros(size=(2,), dtype=m.bool)", "full((2,), 3)"),
            *("full([2], 1.5)", "full((1,), True)", "arange(5)", "arange(0)", "arange(2.5)", "arange(5, 0, -2)"),
            *("arange(0, 1, 0.1)", "arange(1, 4, dtype=m.float32)", "arange(start=1, end=3)", "eye(3)"),
            *("eye(2, 4, dtype=m.bool)", "linspace(-1, 2, 7)", "linspace(3, 5, 1)", "linspace(0, 9, 4, dtype=m.int64)"),
            *("tril_indices(3, 4, 1)", "triu_indices(4, 3, -1)"),
            *("logspace(0, 2, 5)", "scalar_tensor(2)", "tensor([[1, 2.5]])", "tensor([True, False])", "tensor([])"),
            *("tensor(3)", "tensor([[], []])", "tensor(range(3))", "tensor([1.9, -1.9], dtype=m.int32)"),
            *("tensor([m.tensor(1), m.tensor(2)])", "tensor((2**62, 1))", "as_tensor([1, 2], dtype=m.float32)"),
        )
    ),
]

CASES = [*UNARY, *BINARY, *REDUCTIONS, *SORTING, *PRODUCTS, *SHAPES, *INDEXING, *CREATION]
