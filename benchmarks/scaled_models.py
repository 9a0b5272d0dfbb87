"""Models from several fields in their natural units. Each builder takes a NumPy Generator."""

import cvxpy as cp
import numpy as np


def build_transport_in_tonnes(rng):
    flow = cp.Variable((8, 15), nonneg=True)
    demand = 10 ** rng.uniform(1, 7, 15)
    supply = 1.2 * demand.sum() * rng.dirichlet(np.ones(8))
    cost = cp.sum(cp.multiply(10 ** rng.uniform(-2, 3, (8, 15)), flow))
    return cp.Problem(cp.Minimize(cost), [flow.sum(axis=0) == demand, flow.sum(axis=1) <= supply])


def build_diet_with_micronutrients(rng):
    nutrients = rng.random((12, 30)) * 10 ** rng.uniform(-9, 3, (12, 1))
    grams = cp.Variable(30, bounds=[0, 500])
    needs = nutrients @ rng.uniform(0, 100, 30)
    constraints = [nutrients @ grams >= needs, nutrients @ grams <= 3 * needs]
    return cp.Problem(cp.Minimize(rng.uniform(1e-3, 3e-2, 30) @ grams), constraints)


def build_schedule_in_unix_time(rng):
    start, durations = cp.Variable(20), rng.uniform(60, 3600, 20)
    release = 1.8e9 + np.sort(rng.uniform(0, 2e4, 20))
    lateness = cp.pos(start + durations - release - 4000)
    constraints = [start >= release, cp.diff(start) >= durations[:-1]]
    return cp.Problem(cp.Minimize(rng.uniform(1, 5, 20) @ lateness), constraints)


def build_facility_in_map_coordinates(rng):
    sites = np.array([4.5e5, 5.4e6]) + rng.normal(size=(30, 2)) * 2e3
    position = cp.Variable((1, 2))
    cost = rng.uniform(1e3, 1e6, 30) @ cp.norm(sites - position, axis=1)
    return cp.Problem(cp.Minimize(cost))


def build_transmit_power_in_watts(rng):
    power, noise = cp.Variable(16, nonneg=True), 10 ** rng.uniform(-14, -12, 16)
    gain = 10 ** rng.uniform(-12, -8, 16)
    rate = 1.8e5 * cp.sum(cp.log1p(cp.multiply(gain / noise, power)))
    return cp.Problem(cp.Maximize(rate), [cp.sum(power) <= 0.2])


def build_network_utility_in_bits(rng):
    routes = (rng.random((10, 25)) < 0.3) | (np.arange(10)[:, None] == np.arange(25) % 10)
    rate = cp.Variable(25)
    capacity = 10 ** rng.uniform(6, 11, 10)
    return cp.Problem(cp.Maximize(cp.sum(cp.log(rate))), [routes @ rate <= capacity])


def build_logistic_on_raw_features(rng):
    Z = rng.normal(size=(150, 6))
    y = np.sign(Z @ rng.normal(size=6) + 2 * rng.normal(size=150))
    X = (Z + rng.uniform(0, 5, 6)) * 10 ** rng.uniform(-3, 6, 6)
    w, b = cp.Variable(6), cp.Variable()
    loss = cp.sum(cp.logistic(-cp.multiply(y, X @ w + b)))
    return cp.Problem(cp.Minimize(loss + 1e-3 * cp.norm1(w)))


def build_house_price_regression(rng):
    X = (rng.normal(size=(100, 8)) + 3) * 10 ** rng.uniform(-1, 4, 8)
    prices = X @ (1e5 / X.mean(axis=0)) + 3e4 * rng.standard_t(2, 100)
    w = cp.Variable(8)
    return cp.Problem(cp.Minimize(cp.sum(cp.huber(X @ w - prices, 5e4)) + 1e6 * cp.norm1(w)))


def build_chemical_equilibrium(rng):
    atoms = rng.integers(0, 4, (4, 12)) + np.eye(4, 12)
    moles = cp.Variable(12)
    energy = rng.uniform(-8, 8, 12) @ moles - cp.sum(cp.entr(moles))
    totals = atoms @ 10 ** rng.uniform(-7, -4, 12)
    return cp.Problem(cp.Minimize(8.314 * 1500 * energy), [atoms @ moles == totals])


def build_trip_distribution(rng):
    prior = 10 ** rng.uniform(1, 6, (7, 7))
    actual, trips = prior * rng.uniform(0.5, 2, (7, 7)), cp.Variable((7, 7))
    totals = [trips.sum(axis=axis) == actual.sum(axis=axis) for axis in (0, 1)]
    return cp.Problem(cp.Minimize(cp.sum(cp.kl_div(trips, prior))), totals)


def build_orbit_transfer_in_si_units(rng):
    position, velocity, thrust = (cp.Variable((count, 3)) for count in (31, 31, 30))
    constraints = [
        cp.diff(position) == 60 * velocity[:-1],
        cp.diff(velocity) == 60 * thrust / 5e3,
        position[0] == rng.normal(size=3) * 1e4,
        velocity[0] == rng.normal(size=3),
        position[-1] == 0,
        velocity[-1] == 0,
        cp.norm(thrust, axis=1) <= 500,
    ]
    return cp.Problem(cp.Minimize(cp.sum(cp.norm(thrust, axis=1)) * 60 / 3000), constraints)


def build_precision_stage_control(rng):
    position, velocity, force = cp.Variable(41), cp.Variable(41), cp.Variable(40)
    constraints = [
        cp.diff(position) == 1e-4 * velocity[:-1],
        cp.diff(velocity) == 1e-4 * force / 0.2,
        position[0] == rng.uniform(1e-7, 1e-6),
        velocity[0] == 0,
        cp.abs(force) <= 0.05,
    ]
    cost = cp.sum_squares(position) + 1e-13 * cp.sum_squares(force)
    return cp.Problem(cp.Minimize(cost), constraints)


def build_truss_in_si_units(rng):
    directions = rng.normal(size=(6, 20))
    area, force, lengths = cp.Variable(20), cp.Variable(20), rng.uniform(1, 8, 20)
    energy = sum(lengths[i] / 2e11 * cp.quad_over_lin(force[i], area[i]) for i in range(20))
    constraints = [directions @ force == 1e6 * rng.normal(size=6), lengths @ area <= 0.3]
    return cp.Problem(cp.Minimize(energy), [*constraints, area >= 1e-5])


def build_portfolio_with_risk_limit(rng):
    factors, dollars = rng.normal(size=(5, 30)) * 0.01, cp.Variable(30, nonneg=True)
    risk = cp.sum_squares(factors @ dollars) + 1e-4 * cp.sum_squares(dollars)
    constraints = [cp.sum(dollars) == 2e9, risk <= (0.008 * 2e9) ** 2]
    return cp.Problem(cp.Maximize(rng.normal(3e-4, 3e-4, 30) @ dollars), constraints)


def build_covariance_in_mixed_units(rng):
    samples = rng.normal(size=(40, 5)) @ rng.normal(size=(5, 5)) * 10 ** rng.uniform(-3, 3, 5)
    precision = cp.Variable((5, 5), symmetric=True)
    likelihood = cp.log_det(precision) - cp.trace(np.cov(samples.T) @ precision)
    return cp.Problem(cp.Maximize(likelihood), [precision[0, 1] == 0, precision[2, 4] == 0])


def build_lyapunov_for_stiff_system(rng):
    A = (np.tril(rng.normal(size=(5, 5)), -1) - np.eye(5)) * 10 ** rng.uniform(-2, 4, 5)
    P = cp.Variable((5, 5), symmetric=True)
    return cp.Problem(cp.Minimize(cp.trace(P)), [A.T @ P + P @ A << -np.eye(5), P >> 0])


def build_gate_sizing_in_log_space(rng):
    log_width = cp.Variable(10)
    delays = cp.exp(cp.diff(log_width) + np.log(rng.uniform(1e-12, 2e-11, 9)))
    delay = cp.sum(delays) + 1e-15 * cp.exp(-log_width[-1])
    constraints = [cp.sum(cp.exp(log_width)) <= 5e-5, log_width >= np.log(1e-7)]
    return cp.Problem(cp.Minimize(delay), constraints)


def build_advertising_budget(rng):
    dollars = cp.Variable(12)
    revenue = 10 ** rng.uniform(2, 4, 12) @ cp.sqrt(dollars)
    return cp.Problem(cp.Maximize(revenue), [cp.sum(dollars) <= 5e7])


def build_pipe_network(rng):
    incidence = (
        np.eye(6, 15) - np.eye(6, 15, 1) + rng.integers(-1, 2, (6, 15)) * (np.arange(15) > 6)
    )
    flow = cp.Variable(15)
    loss = 10 ** rng.uniform(3, 8, 15) @ cp.power(cp.abs(flow), 3)
    return cp.Problem(cp.Minimize(loss), [incidence @ flow == rng.uniform(1e-4, 1e-2, 6)])


def build_cobb_douglas_production(rng):
    inputs = cp.Variable(4)
    costs = 10 ** rng.uniform(-2, 5, 4)
    return cp.Problem(cp.Maximize(cp.geo_mean(inputs, [1, 2, 2, 3])), [costs @ inputs <= 3e8])


def build_trend_filter_on_gdp(rng):
    gdp = 2e12 * np.exp(np.cumsum(rng.normal(0.005, 0.01, 120)))
    trend = cp.Variable(120)
    return cp.Problem(cp.Minimize(cp.sum_squares(trend - gdp) + 1e11 * cp.norm1(cp.diff(trend, 2))))


def build_spectrum_unmixing(rng):
    wavelengths = np.linspace(0, 1, 80)[:, None]
    spectra = 1e5 * np.exp(-(((wavelengths - rng.random(15)) / 0.15) ** 2))
    molarity = cp.Variable(15, nonneg=True)
    measured = spectra @ (1e-8 * rng.random(15) * (rng.random(15) < 0.4)) + 1e-6 * rng.normal(
        size=80
    )
    return cp.Problem(cp.Minimize(cp.sum_squares(spectra @ molarity - measured)))


def build_hydro_reservoir_in_cubic_metres(rng):
    release, inflow = cp.Variable(52, bounds=[0, 4e8]), rng.uniform(2e7, 3e8, 52)
    level = 3e9 + cp.cumsum(inflow - release)
    revenue = rng.uniform(5e-3, 3e-2, 52) @ release - 1e-11 * cp.sum_squares(release)
    return cp.Problem(cp.Maximize(revenue), [level >= 1e9, level <= 5e9, level[-1] >= 3e9])


def build_bond_cash_flow_matching(rng):
    coupons = rng.uniform(0.01, 0.08, 20)
    cash_flows = 1000 * (np.triu(np.ones((20, 20))) * coupons + np.eye(20))
    prices = 0.96 ** np.arange(1, 21) @ cash_flows * rng.uniform(0.98, 1.02, 20)
    bonds = cp.Variable(20, nonneg=True)
    return cp.Problem(
        cp.Minimize(prices @ bonds), [cash_flows @ bonds >= 10 ** rng.uniform(5, 10, 20)]
    )


def build_conditional_value_at_risk(rng):
    returns, dollars = rng.normal(4e-4, 0.015, (200, 15)), cp.Variable(15, nonneg=True)
    shortfall = cp.sum_largest(-returns @ dollars, 10) / 10
    return cp.Problem(cp.Minimize(shortfall), [cp.sum(dollars) == 7.5e8])


def build_radiotherapy_in_gray(rng):
    dose_map, fluence = rng.random((60, 25)) ** 4 * 1e-11, cp.Variable(25, nonneg=True)
    dose = dose_map @ fluence
    return cp.Problem(cp.Minimize(cp.norm(dose[20:], 4)), [dose[:20] >= 60])


def build_queue_delay(rng):
    capacity, arrivals = cp.Variable(12), 10 ** rng.uniform(3, 7, 12)
    delay = arrivals / arrivals.sum() @ cp.inv_pos(capacity - arrivals)
    return cp.Problem(cp.Minimize(delay), [cp.sum(capacity) <= 1.3 * arrivals.sum()])


def build_processor_speeds_in_hertz(rng):
    seconds, cycles = cp.Variable(10), 10 ** rng.uniform(6, 9, 10)
    joules = 1e-27 * cycles**3 @ cp.power(seconds, -2)
    return cp.Problem(cp.Minimize(joules), [cp.sum(seconds) <= 2, seconds >= cycles / 3e10])


def build_poisson_regression_of_claims(rng):
    X = np.c_[np.ones(120), rng.uniform(18, 80, 120), rng.uniform(2e3, 4e4, 120)]
    exposure = 10 ** rng.uniform(2, 5, 120)
    counts, w = rng.poisson(exposure * np.exp(X @ [-3, -0.01, 2e-5])), cp.Variable(3)
    return cp.Problem(cp.Minimize(exposure @ cp.exp(X @ w) - counts @ X @ w))


def build_sensor_calibration(rng):
    kelvin = rng.uniform(280, 320, 50)
    volts = 1e-5 * kelvin + 3e-9 * kelvin**2 + 1e-7 * rng.normal(size=50)
    coefficients = cp.Variable(4)
    return cp.Problem(cp.Minimize(cp.sum_squares(np.vander(kelvin, 4) @ coefficients - volts)))


def build_chebyshev_centre_in_micrometres(rng):
    normals, centre, radius = rng.normal(size=(20, 3)), cp.Variable(3), cp.Variable()
    offsets = normals @ np.full(3, 2e-2) + rng.uniform(1e-6, 1e-5, 20)
    margins = radius * np.linalg.norm(normals, axis=1)
    return cp.Problem(cp.Maximize(radius), [normals @ centre + margins <= offsets])


def build_enclosing_ellipsoid(rng):
    points = rng.normal(size=(3, 25)) * np.array([[1e4], [1e4], [30]])
    A, b = cp.Variable((3, 3), PSD=True), cp.Variable((3, 1))
    return cp.Problem(cp.Maximize(cp.log_det(A)), [cp.norm(A @ points + b, axis=0) <= 1])


def build_vibration_design(rng):
    modes, mass = rng.normal(size=(12, 4)), cp.Variable(12, nonneg=True)
    stiffness = 2e9 * modes.T @ cp.diag(mass) @ modes
    return cp.Problem(cp.Maximize(cp.lambda_min(stiffness)), [cp.sum(mass) <= 4e-3])


def build_lifetime_consumption(rng):
    consumption = cp.Variable(40)
    utility = 0.97 ** np.arange(40) @ -cp.power(consumption, -1)
    wealth = 5e4 + cp.cumsum(rng.uniform(2e4, 9e4, 40) * (np.arange(40) < 30) - consumption)
    return cp.Problem(cp.Maximize(utility), [wealth >= 0])


def build_battery_schedule_in_joules(rng):
    watts, prices = cp.Variable(48), rng.uniform(2e-8, 9e-8, 48)
    joules = 1.8e9 + 1800 * cp.cumsum(watts)
    cost = 1800 * prices @ watts + 5e-6 * cp.norm1(watts)
    return cp.Problem(cp.Minimize(cost), [joules >= 0, joules <= 3.6e9, cp.abs(watts) <= 5e5])


def build_image_denoising_in_counts(rng):
    noisy = 4e4 * (np.add.outer(np.arange(8), np.arange(8)) > 7) + rng.normal(2e4, 3e3, (8, 8))
    image = cp.Variable((8, 8))
    return cp.Problem(cp.Minimize(cp.tv(image)), [cp.sum_squares(image - noisy) <= 64 * 9e6])


def build_dc_power_flow_in_watts(rng):
    edges = np.array([(i, (i + step) % 12) for i in range(12) for step in (1, 5)])
    incidence = np.eye(12)[edges[:, 0]] - np.eye(12)[edges[:, 1]]
    angle, power = cp.Variable(12), cp.Variable(12, bounds=[0, 9e8])
    flow = cp.multiply(10 ** rng.uniform(9, 11, 24), incidence @ angle)
    constraints = [incidence.T @ flow == power - rng.uniform(1e7, 5e8, 12), cp.abs(flow) <= 2e8]
    cost = rng.uniform(2e-5, 9e-5, 12) @ power + 1e-14 * cp.sum_squares(power)
    return cp.Problem(cp.Minimize(cost), [*constraints, angle[0] == 0])


def build_alloy_blend_with_trace_limits(rng):
    contents = rng.random((6, 14)) * 10 ** rng.uniform(-7, -1, (6, 1))
    kilograms = cp.Variable(14, nonneg=True)
    constraints = [cp.sum(kilograms) == 2e5, contents @ kilograms <= 2e5 * contents.mean(axis=1)]
    return cp.Problem(cp.Minimize(rng.uniform(1, 40, 14) @ kilograms), constraints)


def build_kelly_betting_in_dollars(rng):
    payoffs, stakes = np.exp(rng.normal(0.01, 0.2, (60, 8))), cp.Variable(8, nonneg=True)
    return cp.Problem(cp.Maximize(cp.mean(cp.log(payoffs @ stakes))), [cp.sum(stakes) == 3e7])


def build_beamforming_in_microvolts(rng):
    channels, weights = 1e-6 * (1 + 0.3 * rng.normal(size=(5, 10))), cp.Variable(10)
    leakage = 1e-7 * rng.normal(size=(6, 10)) @ weights
    constraints = [channels @ weights >= 1e-8 + 1e-7 * cp.norm(weights), cp.norm(leakage) <= 1e-9]
    return cp.Problem(cp.Minimize(cp.sum_squares(weights)), constraints)


def build_quantile_regression_of_income(rng):
    age = rng.uniform(18, 70, 150)
    income = (2e4 + 900 * age) * np.exp(0.5 * rng.normal(size=150))
    residual = income - np.vander(age, 4) @ cp.Variable(4)
    return cp.Problem(cp.Minimize(cp.sum(cp.maximum(0.9 * residual, -0.1 * residual))))


def build_softmax_of_populations(rng):
    features = rng.normal(size=(40, 3)) * np.array([1e6, 1e-3, 50])
    w = cp.Variable(3)
    target = rng.dirichlet(np.ones(40)) @ features
    return cp.Problem(cp.Minimize(cp.log_sum_exp(features @ w) - target @ w))


def build_nearest_covariance_of_returns(rng):
    noisy = rng.normal(size=(8, 8)) * 1e-6 + 2e-6 * np.eye(8)
    covariance = cp.Variable((8, 8), PSD=True)
    objective = cp.Minimize(cp.norm(covariance - (noisy + noisy.T), "fro"))
    return cp.Problem(objective, [cp.diag(covariance) == 4e-6])


def build_matrix_completion_of_sales(rng):
    sales = 1e6 * rng.random((8, 2)) @ rng.random((2, 7))
    is_known, estimate = rng.random((8, 7)) < 0.6, cp.Variable((8, 7))
    return cp.Problem(cp.Minimize(cp.normNuc(estimate)), [estimate[is_known] == sales[is_known]])


def build_survey_allocation(rng):
    sizes, deviations = cp.Variable(9), 10 ** rng.uniform(2, 6, 9)
    constraints = [deviations**2 @ cp.inv_pos(sizes) <= 1e7, sizes >= 30]
    return cp.Problem(cp.Minimize(rng.uniform(5, 80, 9) @ sizes), constraints)


def build_hanging_chain_in_si_units(rng):
    position = cp.Variable((20, 2))
    stretch = cp.pos(cp.norm(cp.diff(position), axis=1) - 12)
    energy = 9.81 * rng.uniform(50, 90, 20) @ position[:, 1] + 4e7 * cp.sum_squares(stretch)
    ends = [position[0] == np.array([0, 80]), position[-1] == np.array([200, 95])]
    return cp.Problem(cp.Minimize(energy), ends)
