"""The LASSO: its exact risk, its best penalty, the Donoho–Tanner line and debiased intervals."""

from cavity.regression.lasso import LassoFit, fit
from cavity.theory.glm.lasso import LassoRisk, best_penalty, donoho_tanner, risk

__all__ = ["LassoFit", "LassoRisk", "best_penalty", "donoho_tanner", "fit", "risk"]
