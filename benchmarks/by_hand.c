/* The gradients of three scenarios, derived by hand and written in plain C. Each function returns the value. */

#include <math.h>
#include <string.h>

double lse(int n, const double *restrict x, double *restrict grad) {
    double largest = x[0], sum = 0;
    for (int i = 1; i < n; i++)
        largest = x[i] > largest ? x[i] : largest;
    for (int i = 0; i < n; i++) {
        grad[i] = exp(x[i] - largest);
        sum += grad[i];
    }
    double scale = 1 / sum;
    for (int i = 0; i < n; i++)
        grad[i] *= scale;
    return largest + log(sum);
}

/* Only a point's nearest centroid has a slope, so the backward pass is a k-th of the forward one. */
double kmeans(int n, int k, int d, const double *restrict points, const double *restrict centroids,
              double *restrict grad) {
    double cost = 0;
    memset(grad, 0, sizeof(double) * k * d);
    for (int i = 0; i < n; i++) {
        const double *point = points + i * d;
        double least = INFINITY;
        int nearest = 0;
        for (int c = 0; c < k; c++) {
            double distance = 0;
            for (int j = 0; j < d; j++) {
                double gap = centroids[c * d + j] - point[j];
                distance += gap * gap;
            }
            if (distance < least) {
                least = distance;
                nearest = c;
            }
        }
        cost += least;
        for (int j = 0; j < d; j++)
            grad[nearest * d + j] += 2 * (centroids[nearest * d + j] - point[j]);
    }
    return cost;
}

/* x is the mean, omega, alpha and beta. `work` has room for 2 n numbers. */
double garch(int n, double first_variance, const double *restrict returns, double *restrict work,
             const double *restrict x, double *restrict grad) {
    double mean = x[0], omega = x[1], alpha = x[2], beta = x[3];
    double *variances = work, *inverses = work + n;

    variances[0] = first_variance;
    for (int t = 1; t < n; t++) {
        double error = returns[t - 1] - mean;
        variances[t] = omega + alpha * error * error + beta * variances[t - 1];
    }

    /* Apart from the recurrence, the divisions go in vectors, and no register is saved round a call of log. */
    double sum = 0;
    for (int t = 0; t < n; t++)
        inverses[t] = 1 / variances[t];
    for (int t = 0; t < n; t++)
        sum += log(variances[t]);

    /* `next` is the adjoint of the next day's variance. All slopes are of twice the loss until the end. */
    double next = 0, d_mean = 0, d_omega = 0, d_alpha = 0, d_beta = 0;
    for (int t = n - 1; t >= 0; t--) {
        double error = returns[t] - mean, square = error * error, ratio = square * inverses[t];
        sum += ratio;
        d_mean -= 2 * error * (inverses[t] + alpha * next);
        d_omega += next;
        d_alpha += next * square;
        d_beta += next * variances[t];
        next = (1 - ratio) * inverses[t] + beta * next;
    }
    grad[0] = d_mean / 2;
    grad[1] = d_omega / 2;
    grad[2] = d_alpha / 2;
    grad[3] = d_beta / 2;
    return (sum + n * log(2 * M_PI)) / 2;
}
