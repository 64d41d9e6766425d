from gradrace import training

ratings = training.generated(seed=0)  # or training.read("u.data")
fit = training.load("rust-hogwild").train(ratings, threads=2, seed=0)
print(training.auc(ratings, fit), min(fit.epoch_s))
