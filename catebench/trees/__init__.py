"""Random forests, boosted trees and BART, on binned covariates."""
