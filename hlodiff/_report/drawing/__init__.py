"""From kernel groups to pictures: scene, folding, DOT, layout, SVG."""
