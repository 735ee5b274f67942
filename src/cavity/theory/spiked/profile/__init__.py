"""Theory with a variance profile. Importing it registers that with the general functions."""

from cavity.models.profile import VarianceProfile
from cavity.theory.evolution import state_evolution
from cavity.theory.limits import limits
from cavity.theory.spiked.profile.evolution import predict_profile
from cavity.theory.spiked.profile.fixed_points import profile_limits

state_evolution.register(VarianceProfile)(predict_profile)
limits.register(VarianceProfile)(profile_limits)
