# A search of the same types as the real ones. Julia runs it once, and keeps the machine code for every later
# start. It is for the backend of PySR 0.16.
import SymbolicRegression: @compile_workload
# Loading PyCall would otherwise make much of that code stale.
import PyCall

@compile_workload begin
    x = collect(range(1.0, 2.0; length=20))
    FREE[] = fill(1 / sqrt(20), 20, 1)
    options = Options(;
        binary_operators=[+, -, *, /, ^],
        unary_operators=[square, relu, exp, log, sqrt, sin, cos, tanh],
        bin_constraints=[(-1, -1), (-1, -1), (-1, -1), (-1, -1), (-1, 1)],
        nested_constraints=Dict(sin => Dict(sin => 0)),
        complexity_of_constants=1,
        complexity_of_variables=1,
        loss_function=log_misfit,
        early_stop_condition=good_enough,
        optimizer_iterations=25,
        max_evals=60_000,
        timeout_in_seconds=120.0,
        ncycles_per_iteration=60,
        output_file=tempname(),
        deterministic=true,
        seed=0,
        define_helper_functions=false,
    )
    equation_search(
        permutedims([x x .^ 2]), 100 .* sin.(9 .* x);
        weights=ones(20), niterations=1000, options, parallelism="serial", return_state=true,
        variable_names=["x0", "x1"], display_variable_names=["x0", "x1"], progress=false, verbosity=0,
    )
end
