# Seconds for one seed, by item, row and method. Written by scripts/estimate_costs.py.
hardware: one core of an AMD EPYC
seconds:
  cfogd_table2:
    Average: {sgd: 160, ogd: 410, pca_ogd: 840, cf_ogd: 340}
  cfogd_table3:
    Average: {sgd: 2400, ogd: 16000, pca_ogd: 36000, cf_ogd: 36000}
  cfogd_table4:
    Average: {sgd: 2700, ogd: 11000, pca_ogd: 24000, cf_ogd: 25000}
  cfogd_table5:
    Split CIFAR-100: {sgd: 2700, ogd: 11000, pca_ogd: 24000, ewc: 3100, agem: 22000, cf_ogd: 25000}
    Split MNIST: {sgd: 160, ogd: 410, pca_ogd: 840, ewc: 220, agem: 880, cf_ogd: 340}
    Permuted MNIST: {sgd: 2400, ogd: 16000, pca_ogd: 36000, ewc: 3300, agem: 33000, cf_ogd: 36000}
  cfogd_fig1:
    depth 2, distance 0.1: {cf_ogd: 250}
    depth 2, distance 0.2: {cf_ogd: 250}
    depth 2, distance 0.5: {cf_ogd: 250}
    depth 2, distance 1: {cf_ogd: 250}
    depth 3, distance 0.1: {cf_ogd: 340}
    depth 3, distance 0.2: {cf_ogd: 340}
    depth 3, distance 0.5: {cf_ogd: 340}
    depth 3, distance 1: {cf_ogd: 340}
    depth 4, distance 0.1: {cf_ogd: 340}
    depth 4, distance 0.2: {cf_ogd: 340}
    depth 4, distance 0.5: {cf_ogd: 340}
    depth 4, distance 1: {cf_ogd: 340}
    depth 5, distance 0.1: {cf_ogd: 290}
    depth 5, distance 0.2: {cf_ogd: 290}
    depth 5, distance 0.5: {cf_ogd: 290}
    depth 5, distance 1: {cf_ogd: 290}
    depth 6, distance 0.1: {cf_ogd: 880}
    depth 6, distance 0.2: {cf_ogd: 880}
    depth 6, distance 0.5: {cf_ogd: 880}
    depth 6, distance 1: {cf_ogd: 880}
    depth 2, batch_size 10: {cf_ogd: 200}
    depth 2, batch_size 20: {cf_ogd: 200}
    depth 2, batch_size 50: {cf_ogd: 220}
    depth 2, batch_size 100: {cf_ogd: 240}
    depth 2, batch_size 200: {cf_ogd: 280}
    depth 2, batch_size 500: {cf_ogd: 420}
    depth 2, batch_size 1000: {cf_ogd: 640}
    depth 2, batch_size 2000: {cf_ogd: 1100}
    depth 3, batch_size 10: {cf_ogd: 270}
    depth 3, batch_size 20: {cf_ogd: 270}
    depth 3, batch_size 50: {cf_ogd: 290}
    depth 3, batch_size 100: {cf_ogd: 320}
    depth 3, batch_size 200: {cf_ogd: 380}
    depth 3, batch_size 500: {cf_ogd: 560}
    depth 3, batch_size 1000: {cf_ogd: 860}
    depth 3, batch_size 2000: {cf_ogd: 1500}
    depth 4, batch_size 10: {cf_ogd: 270}
    depth 4, batch_size 20: {cf_ogd: 280}
    depth 4, batch_size 50: {cf_ogd: 300}
    depth 4, batch_size 100: {cf_ogd: 330}
    depth 4, batch_size 200: {cf_ogd: 390}
    depth 4, batch_size 500: {cf_ogd: 570}
    depth 4, batch_size 1000: {cf_ogd: 870}
    depth 4, batch_size 2000: {cf_ogd: 1500}
    depth 5, batch_size 10: {cf_ogd: 230}
    depth 5, batch_size 20: {cf_ogd: 230}
    depth 5, batch_size 50: {cf_ogd: 250}
    depth 5, batch_size 100: {cf_ogd: 270}
    depth 5, batch_size 200: {cf_ogd: 320}
    depth 5, batch_size 500: {cf_ogd: 480}
    depth 5, batch_size 1000: {cf_ogd: 730}
    depth 5, batch_size 2000: {cf_ogd: 1200}
    depth 6, batch_size 10: {cf_ogd: 810}
    depth 6, batch_size 20: {cf_ogd: 820}
    depth 6, batch_size 50: {cf_ogd: 830}
    depth 6, batch_size 100: {cf_ogd: 860}
    depth 6, batch_size 200: {cf_ogd: 920}
    depth 6, batch_size 500: {cf_ogd: 1100}
    depth 6, batch_size 1000: {cf_ogd: 1400}
    depth 6, batch_size 2000: {cf_ogd: 1900}
  cfogd_fig2:
    depth 2, width 100: {sgd: 120, ogd: 300, pca_ogd: 610, cf_ogd: 250}
    depth 3, width 100: {sgd: 160, ogd: 410, pca_ogd: 820, cf_ogd: 340}
    depth 4, width 100: {sgd: 160, ogd: 410, pca_ogd: 840, cf_ogd: 340}
    depth 5, width 100: {sgd: 130, ogd: 350, pca_ogd: 700, cf_ogd: 290}
    depth 6, width 100: {sgd: 140, ogd: 370, pca_ogd: 760, cf_ogd: 880}
    depth 4, width 20: {sgd: 76, ogd: 200, pca_ogd: 400, cf_ogd: 160}
    depth 4, width 40: {sgd: 88, ogd: 230, pca_ogd: 460, cf_ogd: 190}
    depth 4, width 60: {sgd: 92, ogd: 240, pca_ogd: 480, cf_ogd: 200}
    depth 4, width 80: {sgd: 92, ogd: 240, pca_ogd: 480, cf_ogd: 200}
  cfogd_fig3:
    depth 2, width 20: {sgd: 50, ogd: 130, pca_ogd: 260, cf_ogd: 110}
    depth 2, width 40: {sgd: 99, ogd: 260, pca_ogd: 520, cf_ogd: 210}
    depth 2, width 60: {sgd: 98, ogd: 260, pca_ogd: 510, cf_ogd: 210}
    depth 2, width 80: {sgd: 93, ogd: 240, pca_ogd: 490, cf_ogd: 200}
    depth 2, width 100: {sgd: 120, ogd: 300, pca_ogd: 610, cf_ogd: 250}
    depth 3, width 20: {sgd: 94, ogd: 240, pca_ogd: 490, cf_ogd: 200}
    depth 3, width 40: {sgd: 61, ogd: 160, pca_ogd: 320, cf_ogd: 130}
    depth 3, width 60: {sgd: 110, ogd: 290, pca_ogd: 590, cf_ogd: 240}
    depth 3, width 80: {sgd: 81, ogd: 210, pca_ogd: 430, cf_ogd: 180}
    depth 3, width 100: {sgd: 160, ogd: 410, pca_ogd: 820, cf_ogd: 340}
    depth 4, width 20: {sgd: 76, ogd: 200, pca_ogd: 400, cf_ogd: 160}
    depth 4, width 40: {sgd: 88, ogd: 230, pca_ogd: 460, cf_ogd: 190}
    depth 4, width 60: {sgd: 92, ogd: 240, pca_ogd: 480, cf_ogd: 200}
    depth 4, width 80: {sgd: 92, ogd: 240, pca_ogd: 480, cf_ogd: 200}
    depth 4, width 100: {sgd: 160, ogd: 410, pca_ogd: 840, cf_ogd: 340}
    depth 5, width 20: {sgd: 110, ogd: 290, pca_ogd: 580, cf_ogd: 240}
    depth 5, width 40: {sgd: 81, ogd: 210, pca_ogd: 430, cf_ogd: 180}
    depth 5, width 60: {sgd: 130, ogd: 330, pca_ogd: 670, cf_ogd: 280}
    depth 5, width 80: {sgd: 160, ogd: 420, pca_ogd: 840, cf_ogd: 350}
    depth 5, width 100: {sgd: 130, ogd: 350, pca_ogd: 700, cf_ogd: 290}
    depth 6, width 20: {sgd: 120, ogd: 300, pca_ogd: 610, cf_ogd: 700}
    depth 6, width 40: {sgd: 150, ogd: 390, pca_ogd: 780, cf_ogd: 900}
    depth 6, width 60: {sgd: 140, ogd: 370, pca_ogd: 740, cf_ogd: 860}
    depth 6, width 80: {sgd: 140, ogd: 370, pca_ogd: 750, cf_ogd: 870}
    depth 6, width 100: {sgd: 140, ogd: 370, pca_ogd: 760, cf_ogd: 880}
  cfogd_fig4:
    depth 2: {sgd: 850}
    depth 3: {sgd: 1100}
    depth 4: {sgd: 1200}
    depth 5: {sgd: 980}
    depth 6: {sgd: 1100}
  cfogd_fig5:
    Average: {sgd: 160, ogd: 410, pca_ogd: 840, cf_ogd: 340}
  cfogd_fig6:
    Average: {sgd: 1300, ogd: 4800, pca_ogd: 10000, cf_ogd: 10000}
  aop_table1:
    CIFAR-10, 10 tasks: {ewc: 27000, lwf: 23000, imm: 31000, pgma: 62000, rpsnet: 110000, owm: 48000, aop: 43000}
    CIFAR-100, 100 tasks: {ewc: 27000, lwf: 23000, imm: 33000, pgma: 64000, rpsnet: 560000, owm: 49000, aop: 43000}
    CIFAR-100 features, 100 tasks: {ewc: 300, lwf: 260, imm: 300, pgma: 1300, rpsnet: 10000, owm: 490, aop: 490}
    CIFAR-10 features, 10 tasks: {ewc: 300, lwf: 250, imm: 280, pgma: 1100, rpsnet: 2000, owm: 480, aop: 480}
    EMNIST-47, 47 tasks: {ewc: 290, lwf: 250, imm: 310, pgma: 1200, rpsnet: 6300, owm: 600, aop: 600}
    MNIST, 10 tasks: {ewc: 90, lwf: 77, imm: 93, pgma: 360, rpsnet: 560, owm: 190, aop: 190}
  aop_table2:
    CIFAR-10, 5 tasks: {ewc: 27000, lwf: 23000, imm: 30000, pgma: 62000, rpsnet: 84000, owm: 48000, aop: 43000}
    CIFAR-100 features, 50 tasks: {ewc: 300, lwf: 260, imm: 300, pgma: 1300, rpsnet: 5600, owm: 490, aop: 490}
    CIFAR-10 features, 5 tasks: {ewc: 290, lwf: 250, imm: 270, pgma: 1100, rpsnet: 1400, owm: 480, aop: 480}
    EMNIST-47, 24 tasks: {ewc: 280, lwf: 240, imm: 300, pgma: 1200, rpsnet: 3700, owm: 580, aop: 580}
    MNIST, 5 tasks: {ewc: 89, lwf: 77, imm: 88, pgma: 360, rpsnet: 410, owm: 190, aop: 190}
  aop_table3:
    CIFAR-100 features, B=1000: {agem: 46, gss: 52, er: 7, mir: 18, aser: 41, gdumb: 37, owm: 45, aop: 45}
    CIFAR-100 features, B=2000: {agem: 46, gss: 52, er: 7, mir: 18, aser: 41, gdumb: 73, owm: 45, aop: 45}
    CIFAR-100 features, B=5000: {agem: 46, gss: 52, er: 7, mir: 18, aser: 41, gdumb: 180, owm: 45, aop: 45}
    CIFAR-10 features, B=200: {agem: 22, gss: 52, er: 7, mir: 18, aser: 41, gdumb: 4, owm: 45, aop: 45}
    CIFAR-10 features, B=500: {agem: 40, gss: 52, er: 7, mir: 18, aser: 41, gdumb: 9, owm: 45, aop: 45}
    CIFAR-10 features, B=1000: {agem: 41, gss: 52, er: 7, mir: 18, aser: 41, gdumb: 18, owm: 45, aop: 45}
    MNIST, B=100: {agem: 15, gss: 47, er: 6, mir: 17, aser: 37, gdumb: 2, owm: 73, aop: 73}
    MNIST, B=500: {agem: 36, gss: 47, er: 6, mir: 17, aser: 37, gdumb: 7, owm: 73, aop: 73}
    MNIST, B=1000: {agem: 37, gss: 47, er: 6, mir: 17, aser: 37, gdumb: 14, owm: 73, aop: 73}
  aop_table4:
    CIFAR-100 features, 20 tasks: {pgma: 1300, rpsnet: 2900, owm: 490, aop: 490}
    EMNIST-47, 10 tasks: {pgma: 1200, rpsnet: 2100, owm: 580, aop: 580}
  aop_table5:
    CIFAR-10 features, 5 tasks: {agem: 41, gss: 52, er: 7, mir: 18, aser: 41, gdumb: 18, owm: 45, aop: 45}
  aop_hnet:
    CIFAR-100 features, 50 tasks: {hnet: 5800}
    CIFAR-10 features, 5 tasks: {hnet: 2200}
    EMNIST-47, 24 tasks: {hnet: 3400}
    MNIST, 5 tasks: {hnet: 630}
  aop_icarl:
    CIFAR-100 features, 100 tasks: {icarl: 1300}
    CIFAR-100 features, 50 tasks: {icarl: 810}
    CIFAR-10 features, 10 tasks: {icarl: 370}
    CIFAR-10 features, 5 tasks: {icarl: 320}
    EMNIST-47, 47 tasks: {icarl: 890}
    EMNIST-47, 24 tasks: {icarl: 570}
    MNIST, 10 tasks: {icarl: 110}
    MNIST, 5 tasks: {icarl: 94}
