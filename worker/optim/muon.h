// Muon (Jordan et al., 2024), which moves each matrix along its orthogonalized momentum. Only the
// orthogonalization needs a whole matrix. All that comes before and after it is element-wise.
#pragma once

#include "worker/optim/optimizer.h"

namespace muster {

// Turns a copy of the momentum, given as the parameters, into what is to be orthogonalized.
kernels::UpdateCoefficients MuonInput(const v1::Optimizer::Muon& muon, double gradient_scale);
// Adds the gradient to the momentum, and leaves the weights as they are.
kernels::UpdateCoefficients MuonMomentum(const v1::Optimizer::Muon& muon, double gradient_scale);
// Decays the weights, and moves them along the direction, which is given as the gradient.
kernels::UpdateCoefficients MuonStep(double learning_rate, double weight_decay);

}  // namespace muster
