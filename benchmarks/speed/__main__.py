import argparse

from benchmarks.speed import (
    default_fits,
    kernel_machines,
    linear,
    machine,
    optimisers,
    searches,
    small_jobs,
)

SECTIONS = {
    function.__name__: function
    for function in [
        kernel_machines.magic,
        kernel_machines.support_vector_machines,
        kernel_machines.set_aside,
        kernel_machines.many_classes,
        kernel_machines.many_inputs,
        kernel_machines.other_kernels,
        kernel_machines.kernel_ridge,
        kernel_machines.weak_ridge,
        kernel_machines.nodes_on_many_rows,
        linear.text,
        linear.lasso,
        linear.hinge_lasso,
        kernel_machines.warm_starts,
        optimisers.cvxpy,
        optimisers.lbfgs,
        optimisers.skglm,
        default_fits.many_targets,
        default_fits.irrelevant_columns,
        default_fits.ten_classes,
        default_fits.default_searches,
        searches.cv_estimators,
        searches.parallel_search,
        small_jobs.two_hundred_rows,
        small_jobs.one_default_prediction,
        small_jobs.serving,
        small_jobs.start_up,
        small_jobs.neighbours,
        machine.shares_of_the_machine,
        kernel_machines.growth,
    ]
}

parser = argparse.ArgumentParser(description="Time our fits beside their peers.")
parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}")
for name in parser.parse_args().sections or SECTIONS:
    SECTIONS[name]()
