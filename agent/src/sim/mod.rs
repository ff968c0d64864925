//! A machine that exists only as capacities, noise and faults on a virtual clock.
