"""erf and erfc. Both write erfc(a) as exp(-a**2) / D(a), where D is almost a straight line."""

import math

from gpuloom_engine.cpu.emit import Value, select
from gpuloom_engine.cpu.vmath import coefficients
from gpuloom_engine.cpu.vmath.arithmetic import (
    at_most,
    copysign,
    ldexp,
    mul_add,
    nearest_integer,
    polynomial,
    residual,
)
from gpuloom_engine.cpu.vmath.exponential import LOG2_E, exp_reduced

#: From these arguments on, erf rounds to 1 and erfc to 0.
_ERF_END = {32: 4.0, 64: 6.0}
_ERFC_END = {32: 10.25, 64: 27.5}


def erf(x: Value) -> Value:
    """1 - exp(-a**2) / D for a = abs(x), with D = 1 + w, w = a + a G(a) and G rational.

    That cancels for small a, where it is rearranged as a + (a G - expm1(-a**2) - a w) / D.
    """
    a = at_most(abs(x), _ERF_END[x.bits])
    z = a * a
    n = nearest_integer(z, -LOG2_E)
    r = mul_add(n, -math.log(2), -z)
    expm1_r = mul_add(r * r, polynomial(r, coefficients.EXP[x.bits]), r)
    g = polynomial(a, coefficients.ERF[x.bits]) / polynomial(a, coefficients.ERF_DIVISOR[x.bits])
    w = mul_add(a, g, a)
    small = n.equals(0)
    shortfall = select(small, mul_add(a, w - g, expm1_r), ldexp(expm1_r + 1, n))
    return copysign(select(small, a, 1) - shortfall / (w + 1), x)


def erfc(x: Value) -> Value:
    """exp(-a**2) / (sqrt(pi) a + 1 - a K(a)) for a = abs(x), with K rational; 2 minus that below zero.

    The square is never rounded before the exponential's reduction, which keeps the tail accurate.
    """
    a = at_most(abs(x), _ERFC_END[x.bits])
    n = nearest_integer(a * a, -LOG2_E)
    high, low = coefficients.LN2_PARTS[x.bits]
    r = mul_add(n, -low, residual(n * -high, a, a))
    k = polynomial(a, coefficients.ERFC[x.bits]) / polynomial(a, coefficients.ERFC_DIVISOR[x.bits])
    (slope,) = coefficients.SQRT_PI_PARTS[x.bits]
    tail = ldexp(exp_reduced(r) / mul_add(a, slope, mul_add(-a, k, 1)), n)
    return select(x < 0, 2 - tail, tail)
