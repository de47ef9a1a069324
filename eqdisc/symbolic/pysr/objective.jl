# The loss that PySR minimises. The amplitude of each term, and whatever the free directions explain, are
# solved by least squares, so that evolution only has to find the shapes.
using LinearAlgebra: dot

# An orthonormal basis of what a formula need not explain, (points, rank). The worker sets it for each search.
const FREE = Ref(zeros(Float64, 0, 0))

function set_free(path, points)
    FREE[] = reshape(collect(reinterpret(Float64, read(path))), points, :)
    return nothing
end

# The first two binary operators are + and -.
function push_terms!(terms, tree)
    if tree.degree == 2 && tree.op <= 2
        push_terms!(terms, tree.l)
        push_terms!(terms, tree.r)
    else
        push!(terms, tree)
    end
    return terms
end

function remove!(shape, direction)
    overlap = dot(direction, shape)
    shape .-= overlap .* direction
    return nothing
end

# dataset.y is the target over its sd, less its free part; dataset.weights is proportional to 1 / sd.
function log_misfit(tree, dataset::Dataset{T,L}, options)::L where {T,L}
    basis, unexplained = Vector{T}[], dot(dataset.y, dataset.y)
    for term in push_terms!(typeof(tree)[], tree)
        shape::Vector{T}, finite::Bool = eval_tree_array(term, dataset.X, options)
        finite || return L(Inf)
        shape .*= dataset.weights::Vector{T}
        whole = dot(shape, shape)
        isfinite(whole) || return L(Inf)
        for direction in eachcol(FREE[])
            remove!(shape, direction)
        end
        for direction in basis
            remove!(shape, direction)
        end
        own = dot(shape, shape)
        # A term that adds less than this to the others needs amplitudes that all but cancel.
        own > 1e-6 * whole + 1e-200 || continue
        push!(basis, shape ./= sqrt(own))
        unexplained -= dot(shape, dataset.y)^2
    end
    # The logarithm keeps the pressure to improve the same for rough and for nearly exact formulas.
    return log1p(max(unexplained, 0.0) / dataset.n)
end

# A run stops at a formula that is within the uncertainty and too short to improve on. Longer ones get there
# by brute force long before the true form turns up.
good_enough(loss, complexity) = complexity <= 3 && loss < log1p(1.5)
