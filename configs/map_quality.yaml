# The thesis's comparison of map quality (its section 6.3), with our layout beside the published ones.
layouts: [umap_pso, tsne_pso, pca_pso, graph_pso, som_pso, pso, random_pso, disc]
aggregates: [mean, centre, max, random]
seeds: 3
