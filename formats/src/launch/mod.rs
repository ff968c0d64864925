//! A placement in the words of the programs that start jobs.
